# Species in sound recordings. Briggs et al., 2013.
defaults: [files, _self_]

train: birds-train.arff
test: birds-test.arff
benchmark:
  name: birds
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/birds
  files:  # with their SHA-256
    birds-test.arff: 51ba6326d65ccdd7c755b6461280eb6d2769c7f59d8e12fd4250f91e6ca28326
    birds-train.arff: 8f215db6ee163149901e753977f631ba8bea0e0e8e1abc42b234414822f8ae36
    birds.xml: 0f4ea547b2b3d538c8402662daf689e0d4520cc8b4f5ba113c2e7c01700f010f
