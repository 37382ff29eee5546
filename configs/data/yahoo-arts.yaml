# Categories of web pages. Ueda and Saito, 2002, as reduced by Zhang and Zhou, 2007.
defaults: [files, _self_]

train: arts.mat
benchmark:
  name: yahoo-arts
  url: https://raw.githubusercontent.com/peipeilihfut/PMLFS_Partial-Multi-Label-Feature-Selection/88e0711cfc9fca90abbbc77bf8528617bb1f7645/data
  files:  # with their SHA-256
    arts.mat: 978dfa84613f4bacf801f5292a31c7e8a40696b34a9c4c5b3514830d61f160d5
