# @package _global_
defaults:
  - textoir
  - override /approach: adb
  - _self_
