# Moods of songs. Trohidis, Tsoumakas, Kalliris and Vlahavas, 2008.
defaults: [files, _self_]

train: emotions-train.arff
test: emotions-test.arff
benchmark:
  name: emotions
  url: https://raw.githubusercontent.com/tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label/emotions
  files:  # with their SHA-256
    emotions-test.arff: f13d4b746b7b5c8eb484bd751d6ac463d4560dff998a93516a5c1fe35daf6c8f
    emotions-train.arff: bbe704106c79bb8fb99c1d1d2e9bde081d6a2daeb01f100862f11fd91a3c1f98
    emotions.xml: dbce8e6ccbbb2fcbfd9e9edbb230d7ed12692c6e13f59fdbc0161fa9b6cf2dc0
