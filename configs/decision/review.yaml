# Accept what is sure, reject what is unlikely, and send the rest to a person.
_target_: mlx.calibration.review.Review
precision: 0.9  # of the labels that are accepted: one for all, a list, or {name: value, default: value}
recall: 0.9  # the share of the true labels that is accepted or sent to review, in the same forms
confidence: null  # null: a margin that draws on the probabilities; 0.9: one from counts alone, which holds with that chance; 0: none
