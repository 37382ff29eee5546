# Descriptions of songs. Turnbull, Barrington, Torres and Lanckriet, 2008.
defaults: [files, _self_]

train: cal500.arff
benchmark:
  name: cal500
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/cal500
  files:  # with their SHA-256
    cal500.arff: cfe6097ba5fd6e8584e54911ab9783dcab34e898446b7c9370c71d477eae56d3
    cal500.xml: 877e128531268d7661faa3e44f7bb43cbcda829c0895e49879168775b192728c
