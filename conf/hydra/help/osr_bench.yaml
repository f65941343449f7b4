app_name: osr-bench
header: ""
footer: ""
template: |
  Open-set recognition: train a classifier, make it reject classes it never saw, and compare methods.

  Usage: python -m osr_bench [KEY=VALUE ...]            one job
         python -m osr_bench -m [KEY=VALUE,VALUE ...]   a job for every combination
         python -m osr_bench COMMAND --help

  Commands:
    report     tables, figures and a web page from job directories
    predict    a class name or "unknown" for new images, texts or features
    export     a job's classifier as one self-contained directory
    protocol   a protocol's classes and image counts
    thesis     the thesis's whole study
    dashboard  a W&B workspace for a project
    cache      list or clear the store

  Examples:
    python -m osr_bench -m approach=softmax,eos,openmax,evm,proser
    python -m osr_bench approach=evm protocol=3 -m evm.tail_size=10,75,1000 data.root=/data/imagenet
    python -m osr_bench approach=evm base=eos
    python -m osr_bench protocol=folder data.root=photos protocol.negative=4 model=timm model.weights=frozen
    python -m osr_bench report multirun/<sweep>
    python -m osr_bench protocol=folder data.root=photos protocol.negative=other
    python -m osr_bench predict multirun/<job> new_photos --fpr 0.01

  Groups (GROUP=CHOICE; base= takes any approach that trains a network):

  $APP_CONFIG_GROUPS
  Settings (KEY=VALUE), as the other arguments leave them:

  $CONFIG
