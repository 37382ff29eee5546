# Categories of web pages. Ueda and Saito, 2002, as reduced by Zhang and Zhou, 2007.
defaults: [files, _self_]

train: Health.mat
benchmark:
  name: yahoo-health
  url: https://raw.githubusercontent.com/peipeilihfut/PMLFS_Partial-Multi-Label-Feature-Selection/88e0711cfc9fca90abbbc77bf8528617bb1f7645/data
  files:  # with their SHA-256
    Health.mat: c60fc9fb960bd77a09961d84b29e9fa73a25445452742d5c784ffeae7f64075b
