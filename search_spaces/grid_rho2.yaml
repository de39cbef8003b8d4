# Table 15 of the DASH paper: rho2 / rho1 of 0, 0.1, 1, 2 and 3.
rho1: [2.0]
rho2: [0.0, 0.2, 2.0, 4.0, 6.0]
