# Food preferences from a survey. Rivolli, Parker and de Carvalho, 2017.
defaults: [files, _self_]

train: foodtruck.arff
benchmark:
  name: foodtruck
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/foodtruck
  files:  # with their SHA-256
    foodtruck.arff: f69e028cd3427b009a2b3147d78e6c955bc43c9dc1434d23e589a206fa332be3
    foodtruck.xml: a018e2a20480ef0c90c588ecc0bc4912f272a091fc26b00482377338e48b0c0d
