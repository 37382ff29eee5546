# A compact residual network for time series, with a log-mel front end for audio. Needs no download.
_target_: mlx.encoders.series.resnet1d.Resnet1d
channels: 32  # the width of the first block; the later ones have up to four times as many
crop: null  # training takes a random stretch of this share of each series, of at least 64 steps; null: 0.2 if that keeps the labels, else 1
dropout: 0.1  # the share of the last block's channels that is dropped in training
input_dropout: 0.15  # the chance that training blanks a channel, if there are at least eight
mel_bands: null  # the bands of a log-mel spectrogram to go through; 0: none; null: 64 from a sampling rate of 4,000 on
