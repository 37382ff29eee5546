# A linear model that starts from the labels' descriptions, teaches itself on data.pool, and then fits any labels.
_target_: mlx.members.self_taught.SelfTaughtMember
