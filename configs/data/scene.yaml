# Kinds of landscape in photographs. Boutell, Luo, Shen and Brown, 2004.
defaults: [files, _self_]

train: scene-train.arff
test: scene-test.arff
benchmark:
  name: scene
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/scene
  files:  # with their SHA-256
    scene-test.arff: ea38d20296b3ff7e220f477a3b802a9bcb2d768881fe6ee163efbc97ea527a42
    scene-train.arff: b53ba93bdf412de922e3960389bcee24744fa3e872ce610511fc1d750888b64d
    scene.xml: 55d8b247b949ad5c52e5a73d8c6775ec6e5469ce9682465b45b333b68ee4bcc5
