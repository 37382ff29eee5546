# Any head, over features that it shares with other members. A head's name, such as cocoa, stands for this.
_target_: mlx.members.neural.HeadMember
