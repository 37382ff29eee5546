# Categories of web pages. Ueda and Saito, 2002, as reduced by Zhang and Zhou, 2007.
defaults: [files, _self_]

train: Business.mat
benchmark:
  name: yahoo-business
  url: https://raw.githubusercontent.com/peipeilihfut/PMLFS_Partial-Multi-Label-Feature-Selection/88e0711cfc9fca90abbbc77bf8528617bb1f7645/data
  files:  # with their SHA-256
    Business.mat: b91c9069b80ce0e56ec4b018714d252c19c3fe7cfeec70038088647e1c39b00e
