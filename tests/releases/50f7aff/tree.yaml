{warm: [red], cool: [green, blue]}
