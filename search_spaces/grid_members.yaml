# Table 13 of the DASH paper, and DICE's accuracy against ensemble size. For any method.
members: [2, 3, 4, 5, 6, 7]
