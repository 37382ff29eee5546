# Tags of bookmarks. Tsoumakas, Katakis and Vlahavas, 2008; split by the Extreme Classification Repository.
defaults: [files, _self_]

train: train.txt
test: test.txt
benchmark:
  name: xc-delicious
  url: https://raw.githubusercontent.com/aresPanos/mlgpf/54961660a62fd449b99848015d5ca020defd9412/data/delicious
  files:  # with their SHA-256
    test.txt: 3cb2f10efa363366a6886357f96fe25c3d6a5724dcf7f3273f6d9277345a190e
    train.txt: 5909fd69abad641f4f3ef76f85595a5562c0d2450ab50c654361c1f42993c965
