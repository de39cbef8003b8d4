# Table 12 of the DASH paper: the ensemble's sharpness against its members'.
gamma: [0.0, 0.2, 0.5, 0.8, 1.0]
