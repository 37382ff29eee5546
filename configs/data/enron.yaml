# Topics of e-mails. UC Berkeley Enron Email Analysis Project; Read, Pfahringer and Holmes, 2008.
defaults: [files, _self_]

train: enron-train.arff
test: enron-test.arff
benchmark:
  name: enron
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/enron
  files:  # with their SHA-256
    enron-test.arff: 2f3aad54a8f54caaab4ab01246fe9dd385ba944a2633028f52747b57eac5474e
    enron-train.arff: 2988cefc1cdf7a8004a20ef84615cc8fa1b5d7434c16687283b41454e2d9d194
    enron.xml: ed40c92d7f613eed51714912cab10dddc4ce456262137d8fef230d44c7f4457b
