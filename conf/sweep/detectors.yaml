# @package _global_
# Three baselines and the detectors of OpenOOD's tables, at their defaults, on one network.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      approach: >-
        msp,maxlogit,energy_score,knn,vim,react,ash,scale,gen,nnguide,fdbd,nci,
        mahalanobis,relative_mahalanobis,mahalanobis_plus_plus
