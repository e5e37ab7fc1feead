# When does monthly CO2 at Mauna Loa reach 400 ppm?
input:
  time: month
models:
  all-history:
    formula: co2 ~ trend("365.25d") + fourier("365.25d", 2)
    threshold: 400
  ten-years:
    formula: co2 ~ trend("365.25d") + fourier("365.25d", 2)
    window: {rows: 120}
    threshold: 400
    alerts:
      due: {when: crossing, within: 2190d}
