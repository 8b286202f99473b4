cam0:
  camera_model: omni
  intrinsics: [2.0, 900.0, 902.0, 641.5, 398.25]
  distortion_model: radtan
  distortion_coeffs: [-0.15, 0.5, 0.002, -1e-03]
  resolution: [1280, 800]
cam1:
  T_cn_cnm1:
  - [0.6, 0.0, -0.8, 0.05]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.8, 0.0, 0.6, -0.05]
  - [0.0, 0.0, 0.0, 1.0]
  camera_model: omni
  intrinsics: [0.9, 600.0, 598.0, 630.0, 410.0]
  distortion_model: equidistant
  distortion_coeffs: [0.02, -0.01, 0.003, 0.0005]
  resolution: [1280, 800]
cam2:
  T_cn_cnm1:
  - [0.36, 0.48, -0.8, 0.05]
  - [-0.8, 0.6, 0.0, 0.0]
  - [0.48, 0.64, 0.6, -0.05]
  - [0.0, 0.0, 0.0, 1.0]
  camera_model: pinhole
  intrinsics: [380.0, 381.0, 505.0, 515.0]
  distortion_model: equidistant
  distortion_coeffs: [0.01, 0.002, -0.001, 0.0002]
  resolution: [1024, 1024]
cam3:
  T_cn_cnm1:
  - [1.0, 0.0, 0.0, 0.0]
  - [0.0, 0.8, 0.6, 0.02]
  - [0.0, -0.6, 0.8, 0.0]
  - [0.0, 0.0, 0.0, 1.0]
  camera_model: pinhole
  intrinsics: [460.0, 458.0, 367.0, 248.0]
  distortion_model: radtan
  distortion_coeffs: [-0.28, 0.07, 0.0002, 0.003]
  resolution: [752, 480]
