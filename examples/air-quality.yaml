# A low-cost CO sensor beside a reference analyser: the UCI Air Quality data.
input:
  time: Date+Time
  fields: {co: CO(GT), sensor: PT08.S1(CO)}
  missing: [-200]
models:
  all-history:
    formula: co ~ sensor + T + RH
    out_of_sample: true
    alerts:
      drifted: {when: bias, above: 0.5, baseline: 30d, over: 1d, for: 3d}
  last-days:
    formula: co ~ sensor + T + RH
    window: {half_life: 1d}
    out_of_sample: true
