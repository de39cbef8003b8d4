# DICE's trade-off between diversity and the members' accuracy. 0 is CEB.
delta: [0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.5]
