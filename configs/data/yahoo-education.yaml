# Categories of web pages. Ueda and Saito, 2002, as reduced by Zhang and Zhou, 2007.
defaults: [files, _self_]

train: education.mat
benchmark:
  name: yahoo-education
  url: https://raw.githubusercontent.com/peipeilihfut/PMLFS_Partial-Multi-Label-Feature-Selection/88e0711cfc9fca90abbbc77bf8528617bb1f7645/data
  files:  # with their SHA-256
    education.mat: d5f9ddaa63060f0a5fc6e5699b687aba7c2c277784761957c517ca0f6355718e
