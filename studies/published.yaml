# The figures printed in the two papers, as table → data set → row → column.
# Accuracies are in percent. A pair is [mean, deviation]. `worst` is the accuracy under the best transfer attack.
#
# PubDef: Sitawarin, Chang, Huang, Altoyan and Wagner, "PubDef: Defending Against Transfer Attacks From
# Public Models". Tables named zhou-*: Zhou, Kantarcioglu and Xi, "Breaking Transferability of Adversarial
# Samples with Randomness". Figures that the papers only plot are not here.

# The main result. On ImageNet `pubdef` is the dynamic-loss model; Table 8 and the abstract quote `all`.
table-1:
  cifar10:
    undefended: {clean: 96.3, worst: 0.0}
    adversarial: {clean: 85.3, worst: 68.8}
    dverge-at: {clean: 87.6, worst: 59.6}
    trs-at: {clean: 86.9, worst: 66.7}
    pubdef: {clean: 96.1, worst: 88.6}
  cifar100:
    undefended: {clean: 81.5, worst: 0.0}
    adversarial: {clean: 68.8, worst: 32.8}
    dverge-at: {clean: 6.3, worst: 2.1}
    trs-at: {clean: 63.9, worst: 39.1}
    pubdef: {clean: 76.2, worst: 50.8}
  imagenet:
    undefended: {clean: 80.4, worst: 0.0}
    adversarial: {clean: 63.0, worst: 36.2}
    pubdef: {clean: 78.6, worst: 63.0}

# PubDef by whether it was trained against the source (first word) and the algorithm (second word).
table-2:
  cifar10:
    seen-seen: {worst: 90.3}
    unseen-seen: {worst: 90.3}
    seen-unseen: {worst: 90.3}
    unseen-unseen: {worst: 88.6}
  cifar100:
    seen-seen: {worst: 52.6}
    unseen-seen: {worst: 52.6}
    seen-unseen: {worst: 50.8}
    unseen-unseen: {worst: 50.8}
  imagenet:
    seen-seen: {worst: 70.6}
    unseen-seen: {worst: 68.6}
    seen-unseen: {worst: 63.0}
    unseen-unseen: {worst: 63.0}

# Square at 100 and 1,000 queries. A row's suffix is the deviation of the input noise.
table-3:
  cifar10:
    undefended: {clean: 96.3, square-100: 36.6, square-1000: 0.2}
    undefended-noise-0.01: {clean: 92.0, square-100: 71.0, square-1000: 53.2}
    undefended-noise-0.02: {clean: 89.2, square-100: 75.4, square-1000: 66.2}
    adversarial: {clean: 85.3, square-100: 77.9, square-1000: 67.3}
    adversarial-noise-0.01: {clean: 85.2, square-100: 80.7, square-1000: 76.5}
    adversarial-noise-0.02: {clean: 85.0, square-100: 81.7, square-1000: 78.9}
    pubdef: {clean: 96.1, square-100: 55.2, square-1000: 8.8}
    pubdef-noise-0.01: {clean: 92.6, square-100: 81.4, square-1000: 75.6}
    pubdef-noise-0.02: {clean: 88.9, square-100: 82.1, square-1000: 79.8}

# Sources drawn at random, as means of 30 models. §A.5.1 defines "all random" both by model and by group.
table-8:
  cifar10:
    adversarial: {clean: 85.3, worst: 68.8}
    all-random: {clean: 95.2, worst: 62.9}
    random-per-group: {clean: 95.0, worst: 77.3}
    pubdef: {clean: 96.1, worst: 88.6}
  cifar100:
    adversarial: {clean: 68.8, worst: 32.8}
    all-random: {clean: 75.4, worst: 44.0}
    random-per-group: {clean: 75.3, worst: 44.2}
    pubdef: {clean: 76.2, worst: 50.8}
  imagenet:
    adversarial: {clean: 63.0, worst: 36.2}
    pubdef: {clean: 78.5, worst: 62.3}

# One group of sources left out of training.
table-9:
  cifar10:
    pubdef: {clean: 96.1, worst: 88.6}
    without-normal: {clean: 95.4, worst: 83.4}
    without-linf: {clean: 95.3, worst: 80.6}
    without-l2: {clean: 95.0, worst: 60.1}
    without-corruption: {clean: 94.9, worst: 56.9}

# The training losses.
table-10:
  cifar10:
    random: {clean: 96.1, worst: 88.6}
    top-1: {clean: 95.3, worst: 87.0}
    top-2: {clean: 95.8, worst: 86.1}
    all: {clean: 96.0, worst: 86.8}
    dynamic-acc: {clean: 95.2, worst: 88.9}
    dynamic-loss: {clean: 95.6, worst: 88.4}
  cifar100:
    random: {clean: 76.2, worst: 50.8}
    top-1: {clean: 73.9, worst: 50.9}
    top-2: {clean: 74.2, worst: 51.9}
    all: {clean: 73.5, worst: 50.3}
    dynamic-acc: {clean: 74.0, worst: 51.5}
    dynamic-loss: {clean: 73.8, worst: 51.1}
  imagenet:
    random: {clean: 79.0, worst: 58.6}
    top-1: {clean: 78.2, worst: 57.3}
    top-2: {clean: 78.4, worst: 60.6}
    all: {clean: 78.5, worst: 62.3}
    dynamic-acc: {clean: 78.6, worst: 62.8}
    dynamic-loss: {clean: 78.6, worst: 63.0}

# Ensemble defenses.
table-11:
  cifar10:
    adversarial: {clean: 85.3, worst: 68.8}
    trs: {clean: 90.7, worst: 30.1}
    trs-at: {clean: 86.9, worst: 66.7}
    dverge: {clean: 88.6, worst: 33.4}
    dverge-at: {clean: 87.6, worst: 59.6}
    frozen-trs: {clean: 86.1, worst: 49.9}
    pubdef: {clean: 96.1, worst: 88.6}

# Square with no input noise.
table-12:
  cifar10:
    undefended: {square-100: 36.6, square-1000: 0.2}
    adversarial: {square-100: 77.9, square-1000: 67.3}
    pubdef: {square-100: 55.2, square-1000: 8.8}
  cifar100:
    undefended: {square-100: 9.1, square-1000: 1.8}
    adversarial: {square-100: 55.9, square-1000: 41.0}
    pubdef: {square-100: 13.5, square-1000: 0.3}
  imagenet:
    undefended: {square-100: 49.9, square-1000: 17.9}
    adversarial: {square-100: 58.4, square-1000: 57.6}
    pubdef: {square-100: 55.1, square-1000: 32.3}

# Mean ℓ∞ distance found in 1,000 hard-label queries, with pixels in [0, 1].
table-13:
  cifar10:
    undefended: {hop-skip-jump: 0.0276}
    adversarial: {hop-skip-jump: 0.1542}
    pubdef: {hop-skip-jump: 0.0466}
  cifar100:
    undefended: {hop-skip-jump: 0.0208}
    adversarial: {hop-skip-jump: 0.1518}
    pubdef: {hop-skip-jump: 0.0397}
  imagenet:
    undefended: {hop-skip-jump: 0.1995, geoda: 0.1186}
    adversarial: {hop-skip-jump: 0.1969, geoda: 0.1662}
    pubdef: {hop-skip-jump: 0.1814, geoda: 0.1604}

# §4.1: the simple game's value. §4.2: one model trained on the uniform mix, against each of the four sources
# in the order of Figure 2. The text names neither those sources nor the data set; only CIFAR-10 has four groups.
game:
  cifar10:
    equilibrium: {worst: 73.0}
    uniform: {source-1: 96.3, source-2: 90.4, source-3: 94.6, source-4: 96.0, worst: 90.4}

# §7.1: PubDef against the best attack from an ensemble of sources, and from a single source.
ensembles:
  cifar10:
    ensemble: {worst: 91.7}
    single: {worst: 88.6}

# §A.1.3: the change in the worst case, in points, with this many stored copies in place of four.
copies:
  cifar10:
    copies-1: {change: -0.5}
    copies-8: {change: 1.2}
  imagenet:
    copies-1: {change: -0.2}

# Mean cosine between perturbations by group: the cells that §7.3 and §A.6.4 quote, and their mirror image.
figure-5:
  cifar10:
    normal: {normal: 0.04}
    linf: {linf: 0.23, l2: 0.17}
    l2: {linf: 0.17, l2: 0.24}

# Clean accuracy with and without weight noise.
zhou-table-2:
  cifar10:
    original: {clean: [84.0, 1.0]}
    random-weight: {clean: [83.3, 0.4]}
  mnist:
    original: {clean: [99.3, 0.3]}
    random-weight: {clean: [99.3, 0.1]}
  gtsrb:
    original: {clean: [96.3, 0.6]}
    random-weight: {clean: [96.2, 0.4]}

# Tables 3 to 5. `baseline` is clean accuracy and `static` the leaked model. Distortions are mean ℓ2 norms.
zhou-l2-targeted:
  cifar10:
    baseline: {confidence-0: [84.6, 0.9], confidence-5: [84.6, 0.7], confidence-10: [84.0, 1.3], confidence-20: [83.9, 1.2]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.1, 0.1]}
    random-model-10: {confidence-0: [81.6, 1.0], confidence-5: [78.9, 1.0], confidence-10: [72.9, 2.0], confidence-20: [58.9, 1.7]}
    random-model-20: {confidence-0: [81.0, 1.1], confidence-5: [70.8, 23.6], confidence-10: [73.4, 1.3], confidence-20: [46.4, 23.3]}
    random-model-50: {confidence-0: [80.7, 1.5], confidence-5: [76.3, 1.3], confidence-10: [72.7, 1.3], confidence-20: [57.5, 1.8]}
    ensemble-10: {confidence-0: [87.3, 0.8], confidence-5: [84.5, 0.9], confidence-10: [79.2, 0.7], confidence-20: [63.7, 2.5]}
    ensemble-20: {confidence-0: [88.3, 1.1], confidence-5: [85.6, 1.2], confidence-10: [81.5, 0.9], confidence-20: [61.8, 2.1]}
    ensemble-50: {confidence-0: [89.1, 0.9], confidence-5: [86.9, 1.0], confidence-10: [81.7, 1.5], confidence-20: [63.0, 1.7]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.1, 0.1], confidence-20: [0.2, 0.2]}
    ensemble-adtrain-random: {confidence-0: [80.1, 1.2], confidence-5: [78.6, 1.1], confidence-10: [75.2, 1.8], confidence-20: [64.0, 5.0]}
    random-weight: {confidence-0: [69.7, 2.5], confidence-5: [8.9, 2.1], confidence-10: [0.2, 0.2], confidence-20: [7.1, 0.3]}
    random-weight-10: {confidence-0: [62.4, 2.1], confidence-5: [50.4, 3.3], confidence-10: [30.6, 4.7], confidence-20: [54.3, 1.8]}
    random-weight-20: {confidence-0: [60.7, 2.8], confidence-5: [48.5, 3.1], confidence-10: [55.0, 3.7], confidence-20: [19.3, 3.7]}
    random-weight-50: {confidence-0: [61.4, 5.5], confidence-5: [50.0, 3.7], confidence-10: [34.2, 3.4], confidence-20: [28.9, 7.0]}
    distortion: {confidence-0: [0.332, 0.005], confidence-5: [0.510, 0.010], confidence-10: [0.705, 0.020], confidence-20: [1.153, 0.041]}
    ensemble-adtrain-distortion: {confidence-0: [0.420, 0.016], confidence-5: [0.671, 0.033], confidence-10: [0.948, 0.070], confidence-20: [1.611, 0.157]}
  mnist:
    baseline: {confidence-0: [99.3, 0.2], confidence-5: [99.2, 0.3], confidence-10: [99.3, 0.1], confidence-20: [99.0, 0.3]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.0, 0.0]}
    random-model-10: {confidence-0: [96.4, 1.6], confidence-5: [92.4, 2.5], confidence-10: [85.1, 6.9], confidence-20: [52.9, 20.7]}
    random-model-20: {confidence-0: [84.5, 28.3], confidence-5: [90.6, 3.2], confidence-10: [82.7, 6.5], confidence-20: [59.0, 20.0]}
    random-model-50: {confidence-0: [95.2, 1.4], confidence-5: [92.5, 1.8], confidence-10: [82.5, 5.5], confidence-20: [59.6, 8.5]}
    ensemble-10: {confidence-0: [99.1, 0.2], confidence-5: [97.2, 0.9], confidence-10: [92.2, 2.2], confidence-20: [63.3, 5.7]}
    ensemble-20: {confidence-0: [99.2, 0.2], confidence-5: [97.1, 0.9], confidence-10: [91.6, 3.7], confidence-20: [70.2, 5.3]}
    ensemble-50: {confidence-0: [99.1, 0.4], confidence-5: [97.8, 0.4], confidence-10: [92.9, 1.8], confidence-20: [67.4, 7.3]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.0, 0.0]}
    ensemble-adtrain-random: {confidence-0: [95.4, 2.5], confidence-5: [94.4, 3.4], confidence-10: [91.1, 6.0], confidence-20: [80.1, 26.9]}
    random-weight: {confidence-0: [66.3, 9.6], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.0, 0.0]}
    random-weight-10: {confidence-0: [73.3, 10.4], confidence-5: [31.6, 14.7], confidence-10: [5.1, 4.3], confidence-20: [0.0, 0.0]}
    random-weight-20: {confidence-0: [80.9, 3.9], confidence-5: [48.2, 10.4], confidence-10: [17.7, 8.4], confidence-20: [1.4, 1.4]}
    random-weight-50: {confidence-0: [69.6, 11.0], confidence-5: [58.0, 11.9], confidence-10: [38.4, 11.1], confidence-20: [11.7, 6.8]}
    distortion: {confidence-0: [1.586, 0.052], confidence-5: [1.906, 0.049], confidence-10: [2.212, 0.060], confidence-20: [2.844, 0.093]}
    ensemble-adtrain-distortion: {confidence-0: [1.473, 0.219], confidence-5: [1.697, 0.257], confidence-10: [1.965, 0.272], confidence-20: [2.190, 0.208]}
  gtsrb:
    baseline: {confidence-0: [96.1, 0.6], confidence-5: [96.0, 0.6], confidence-10: [96.3, 0.6], confidence-20: [95.8, 0.3]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.1, 0.1]}
    random-model-10: {confidence-0: [73.5, 2.9], confidence-5: [52.8, 26.6], confidence-10: [46.5, 23.5], confidence-20: [41.7, 3.8]}
    random-model-20: {confidence-0: [66.2, 22.3], confidence-5: [61.0, 20.9], confidence-10: [42.1, 27.8], confidence-20: [33.2, 12.9]}
    random-model-50: {confidence-0: [74.0, 4.2], confidence-5: [68.7, 3.7], confidence-10: [57.7, 6.7], confidence-20: [33.4, 16.8]}
    ensemble-10: {confidence-0: [84.8, 1.5], confidence-5: [77.8, 2.3], confidence-10: [68.1, 2.7], confidence-20: [43.9, 5.1]}
    ensemble-20: {confidence-0: [87.1, 1.9], confidence-5: [80.9, 2.5], confidence-10: [72.2, 2.5], confidence-20: [48.5, 4.3]}
    ensemble-50: {confidence-0: [88.7, 1.9], confidence-5: [82.2, 2.6], confidence-10: [71.7, 5.2], confidence-20: [47.9, 5.2]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.3, 0.2], confidence-10: [0.3, 0.2], confidence-20: [0.8, 0.3]}
    ensemble-adtrain-random: {confidence-0: [89.7, 1.7], confidence-5: [67.7, 33.8], confidence-10: [63.9, 31.9], confidence-20: [67.1, 2.3]}
    random-weight: {confidence-0: [41.4, 4.4], confidence-5: [1.2, 0.8], confidence-10: [0.1, 0.1], confidence-20: [0.1, 0.2]}
    random-weight-10: {confidence-0: [43.2, 3.8], confidence-5: [25.5, 3.1], confidence-10: [9.7, 2.7], confidence-20: [0.9, 0.9]}
    random-weight-20: {confidence-0: [40.5, 5.1], confidence-5: [28.9, 3.4], confidence-10: [20.2, 2.6], confidence-20: [4.2, 1.5]}
    random-weight-50: {confidence-0: [44.3, 4.2], confidence-5: [22.6, 3.5], confidence-10: [18.2, 3.9], confidence-20: [8.9, 2.2]}
    distortion: {confidence-0: [1.377, 0.066], confidence-5: [1.765, 0.127], confidence-10: [2.127, 0.121], confidence-20: [3.402, 0.465]}
    ensemble-adtrain-distortion: {confidence-0: [1.200, 0.040], confidence-5: [2.050, 0.153], confidence-10: [2.715, 0.163], confidence-20: [4.263, 0.304]}

# Tables 6 to 8. `baseline` is clean accuracy and `static` the leaked model. Distortions are mean ℓ2 norms.
# The paper prints the same ensemble-n figures at confidence 0 here as for the targeted attack.
zhou-l2-untargeted:
  cifar10:
    baseline: {confidence-0: [83.5, 1.1], confidence-5: [84.0, 1.0], confidence-10: [83.8, 1.9], confidence-20: [83.8, 1.4]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.3, 0.2], confidence-10: [0.6, 0.2], confidence-20: [1.1, 0.6]}
    random-model-10: {confidence-0: [72.9, 24.3], confidence-5: [63.9, 31.7], confidence-10: [77.3, 1.7], confidence-20: [73.3, 1.4]}
    random-model-20: {confidence-0: [82.2, 1.7], confidence-5: [80.3, 1.4], confidence-10: [69.7, 23.2], confidence-20: [65.3, 20.9]}
    random-model-50: {confidence-0: [82.5, 1.0], confidence-5: [71.3, 23.7], confidence-10: [78.0, 0.9], confidence-20: [73.4, 1.6]}
    ensemble-10: {confidence-0: [87.3, 0.8], confidence-5: [83.5, 1.4], confidence-10: [81.5, 1.1], confidence-20: [76.2, 1.7]}
    ensemble-20: {confidence-0: [88.3, 1.1], confidence-5: [85.8, 1.1], confidence-10: [82.4, 1.2], confidence-20: [77.5, 1.2]}
    ensemble-50: {confidence-0: [89.1, 0.9], confidence-5: [85.8, 0.7], confidence-10: [83.6, 0.6], confidence-20: [78.6, 1.5]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.3, 0.1], confidence-10: [0.4, 0.2], confidence-20: [1.4, 0.4]}
    ensemble-adtrain-random: {confidence-0: [73.6, 24.6], confidence-5: [64.3, 32.0], confidence-10: [79.1, 1.4], confidence-20: [75.1, 1.6]}
    random-weight: {confidence-0: [68.6, 1.6], confidence-5: [63.9, 2.0], confidence-10: [48.1, 2.4], confidence-20: [27.4, 3.1]}
    random-weight-10: {confidence-0: [65.1, 2.9], confidence-5: [64.5, 2.1], confidence-10: [58.9, 3.1], confidence-20: [53.1, 3.7]}
    random-weight-20: {confidence-0: [55.8, 4.6], confidence-5: [54.8, 5.3], confidence-10: [51.3, 5.2], confidence-20: [47.1, 4.9]}
    random-weight-50: {confidence-0: [33.5, 5.2], confidence-5: [33.1, 2.0], confidence-10: [35.4, 7.0], confidence-20: [33.1, 6.4]}
    distortion: {confidence-0: [0.163, 0.006], confidence-5: [0.552, 0.068], confidence-10: [1.030, 0.083], confidence-20: [1.991, 0.122]}
    ensemble-adtrain-distortion: {confidence-0: [0.162, 0.005], confidence-5: [0.582, 0.063], confidence-10: [0.954, 0.067], confidence-20: [1.854, 0.155]}
  mnist:
    baseline: {confidence-0: [99.2, 0.3], confidence-5: [99.2, 0.2], confidence-10: [99.2, 0.4], confidence-20: [99.3, 0.2]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.0, 0.0]}
    random-model-10: {confidence-0: [86.3, 28.9], confidence-5: [78.1, 39.1], confidence-10: [86.8, 29.0], confidence-20: [96.7, 0.9]}
    random-model-20: {confidence-0: [97.7, 0.6], confidence-5: [96.5, 1.4], confidence-10: [95.9, 1.8], confidence-20: [85.4, 28.5]}
    random-model-50: {confidence-0: [97.2, 0.9], confidence-5: [96.8, 1.0], confidence-10: [95.5, 1.1], confidence-20: [95.8, 1.4]}
    ensemble-10: {confidence-0: [99.1, 0.2], confidence-5: [98.8, 0.3], confidence-10: [98.4, 0.4], confidence-20: [98.5, 0.5]}
    ensemble-20: {confidence-0: [99.2, 0.2], confidence-5: [98.9, 0.3], confidence-10: [98.8, 0.4], confidence-20: [98.7, 0.6]}
    ensemble-50: {confidence-0: [99.1, 0.4], confidence-5: [99.1, 0.3], confidence-10: [98.9, 0.3], confidence-20: [98.8, 0.4]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.0], confidence-10: [0.0, 0.0], confidence-20: [0.0, 0.0]}
    ensemble-adtrain-random: {confidence-0: [87.4, 29.1], confidence-5: [77.9, 38.9], confidence-10: [86.8, 29.0], confidence-20: [96.3, 0.9]}
    random-weight: {confidence-0: [74.2, 7.1], confidence-5: [58.1, 9.0], confidence-10: [45.6, 11.4], confidence-20: [27.9, 14.2]}
    random-weight-10: {confidence-0: [77.9, 7.8], confidence-5: [71.1, 11.1], confidence-10: [72.3, 9.7], confidence-20: [68.1, 5.1]}
    random-weight-20: {confidence-0: [75.6, 10.0], confidence-5: [74.9, 9.1], confidence-10: [73.1, 7.9], confidence-20: [70.3, 8.3]}
    random-weight-50: {confidence-0: [69.9, 8.0], confidence-5: [74.2, 7.1], confidence-10: [74.8, 7.0], confidence-20: [75.9, 9.3]}
    distortion: {confidence-0: [1.191, 0.059], confidence-5: [1.155, 0.067], confidence-10: [1.241, 0.056], confidence-20: [1.236, 0.051]}
    ensemble-adtrain-distortion: {confidence-0: [1.433, 0.047], confidence-5: [1.445, 0.031], confidence-10: [1.479, 0.040], confidence-20: [1.540, 0.041]}
  gtsrb:
    baseline: {confidence-0: [96.2, 0.7], confidence-5: [96.4, 0.4], confidence-10: [96.7, 0.5], confidence-20: [96.2, 0.5]}
    static: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.1], confidence-10: [0.1, 0.1], confidence-20: [0.1, 0.1]}
    random-model-10: {confidence-0: [79.5, 26.5], confidence-5: [69.5, 34.8], confidence-10: [77.9, 26.1], confidence-20: [69.2, 34.6]}
    random-model-20: {confidence-0: [88.6, 4.2], confidence-5: [78.1, 26.1], confidence-10: [77.8, 26.0], confidence-20: [78.0, 26.0]}
    random-model-50: {confidence-0: [87.1, 2.9], confidence-5: [87.5, 2.5], confidence-10: [86.5, 2.5], confidence-20: [85.0, 3.3]}
    ensemble-10: {confidence-0: [84.8, 1.5], confidence-5: [92.5, 1.4], confidence-10: [90.3, 2.0], confidence-20: [90.5, 2.0]}
    ensemble-20: {confidence-0: [87.1, 1.9], confidence-5: [93.8, 1.2], confidence-10: [93.0, 0.6], confidence-20: [91.3, 2.0]}
    ensemble-50: {confidence-0: [88.7, 1.9], confidence-5: [94.4, 0.9], confidence-10: [94.0, 0.9], confidence-20: [93.4, 1.1]}
    ensemble-adtrain: {confidence-0: [0.0, 0.0], confidence-5: [0.0, 0.1], confidence-10: [0.1, 0.1], confidence-20: [0.1, 0.2]}
    ensemble-adtrain-random: {confidence-0: [73.1, 36.6], confidence-5: [72.9, 36.5], confidence-10: [80.4, 26.9], confidence-20: [71.0, 35.5]}
    random-weight: {confidence-0: [64.2, 2.8], confidence-5: [55.7, 5.1], confidence-10: [48.2, 4.1], confidence-20: [30.5, 3.4]}
    random-weight-10: {confidence-0: [61.8, 5.5], confidence-5: [59.4, 4.7], confidence-10: [56.6, 4.0], confidence-20: [49.7, 3.7]}
    random-weight-20: {confidence-0: [60.3, 3.1], confidence-5: [54.8, 4.0], confidence-10: [53.2, 3.0], confidence-20: [48.3, 3.6]}
    random-weight-50: {confidence-0: [40.2, 4.3], confidence-5: [41.9, 4.2], confidence-10: [38.1, 7.4], confidence-20: [37.3, 6.3]}
    distortion: {confidence-0: [0.656, 0.017], confidence-5: [0.776, 0.044], confidence-10: [0.917, 0.063], confidence-20: [1.122, 0.108]}
    ensemble-adtrain-distortion: {confidence-0: [0.600, 0.026], confidence-5: [0.722, 0.032], confidence-10: [0.827, 0.075], confidence-20: [1.133, 0.044]}

# Tables 9 to 11. `baseline` is clean accuracy and `static` the leaked model. Distortions are mean ℓ2 norms.
zhou-linf-targeted:
  cifar10:
    baseline: {epsilon-0.01: [83.7, 0.9], epsilon-0.03: [84.2, 1.3], epsilon-0.08: [83.7, 1.5]}
    static: {epsilon-0.01: [74.5, 2.0], epsilon-0.03: [43.5, 2.1], epsilon-0.08: [15.8, 1.5]}
    random-model-10: {epsilon-0.01: [82.5, 1.0], epsilon-0.03: [71.7, 13.7], epsilon-0.08: [58.1, 14.4]}
    ensemble-10: {epsilon-0.01: [87.6, 1.0], epsilon-0.03: [84.8, 1.2], epsilon-0.08: [66.5, 1.8]}
    ensemble-adtrain: {epsilon-0.01: [78.7, 0.8], epsilon-0.03: [54.4, 1.7], epsilon-0.08: [22.5, 1.7]}
    ensemble-adtrain-random: {epsilon-0.01: [83.2, 1.0], epsilon-0.03: [76.1, 11.8], epsilon-0.08: [68.1, 15.3]}
    random-weight: {epsilon-0.01: [77.7, 1.8], epsilon-0.03: [77.5, 1.9], epsilon-0.08: [58.6, 2.5]}
    random-weight-10: {epsilon-0.01: [70.4, 1.7], epsilon-0.03: [67.3, 2.4], epsilon-0.08: [53.5, 2.1]}
    distortion: {epsilon-0.01: [0.544, 0.000], epsilon-0.03: [1.596, 0.001], epsilon-0.08: [4.063, 0.003]}
    ensemble-adtrain-distortion: {epsilon-0.01: [0.545, 0.000], epsilon-0.03: [1.601, 0.001], epsilon-0.08: [4.066, 0.004]}
  mnist:
    baseline: {epsilon-0.2: [99.2, 0.3], epsilon-0.3: [99.3, 0.3], epsilon-0.4: [99.2, 0.2]}
    static: {epsilon-0.2: [85.4, 2.2], epsilon-0.3: [55.8, 2.5], epsilon-0.4: [28.0, 2.1]}
    random-model-10: {epsilon-0.2: [95.4, 3.9], epsilon-0.3: [80.0, 14.0], epsilon-0.4: [60.3, 11.8]}
    ensemble-10: {epsilon-0.2: [98.4, 0.6], epsilon-0.3: [93.6, 1.4], epsilon-0.4: [74.6, 5.2]}
    ensemble-adtrain: {epsilon-0.2: [90.9, 1.7], epsilon-0.3: [64.3, 3.0], epsilon-0.4: [29.4, 6.4]}
    ensemble-adtrain-random: {epsilon-0.2: [96.9, 2.0], epsilon-0.3: [87.1, 10.5], epsilon-0.4: [67.8, 17.5]}
    random-weight: {epsilon-0.2: [96.4, 1.2], epsilon-0.3: [87.3, 4.4], epsilon-0.4: [64.5, 7.1]}
    random-weight-10: {epsilon-0.2: [96.4, 1.3], epsilon-0.3: [79.4, 12.8], epsilon-0.4: [60.7, 8.5]}
    distortion: {epsilon-0.2: [5.504, 0.002], epsilon-0.3: [8.174, 0.004], epsilon-0.4: [10.784, 0.004]}
    ensemble-adtrain-distortion: {epsilon-0.2: [5.508, 0.002], epsilon-0.3: [8.181, 0.004], epsilon-0.4: [10.784, 0.005]}
  gtsrb:
    baseline: {epsilon-0.03: [96.0, 0.5], epsilon-0.06: [96.1, 0.5], epsilon-0.09: [96.1, 0.8]}
    static: {epsilon-0.03: [76.9, 2.0], epsilon-0.06: [46.5, 1.9], epsilon-0.09: [26.4, 1.6]}
    random-model-10: {epsilon-0.03: [85.4, 2.5], epsilon-0.06: [64.7, 10.0], epsilon-0.09: [51.2, 10.2]}
    ensemble-10: {epsilon-0.03: [91.1, 1.4], epsilon-0.06: [74.9, 2.0], epsilon-0.09: [60.7, 2.3]}
    ensemble-adtrain: {epsilon-0.03: [82.0, 1.8], epsilon-0.06: [49.1, 2.5], epsilon-0.09: [26.3, 2.3]}
    ensemble-adtrain-random: {epsilon-0.03: [90.4, 2.3], epsilon-0.06: [79.2, 15.8], epsilon-0.09: [75.0, 17.1]}
    random-weight: {epsilon-0.03: [85.6, 3.2], epsilon-0.06: [69.8, 4.7], epsilon-0.09: [58.2, 3.5]}
    random-weight-10: {epsilon-0.03: [85.3, 1.9], epsilon-0.06: [68.4, 1.9], epsilon-0.09: [54.9, 3.3]}
    distortion: {epsilon-0.03: [1.624, 0.001], epsilon-0.06: [3.167, 0.003], epsilon-0.09: [4.642, 0.007]}
    ensemble-adtrain-distortion: {epsilon-0.03: [1.620, 0.001], epsilon-0.06: [3.158, 0.001], epsilon-0.09: [4.626, 0.003]}

# Tables 12 to 14. `baseline` is clean accuracy and `static` the leaked model. Distortions are mean ℓ2 norms.
zhou-linf-untargeted:
  cifar10:
    baseline: {epsilon-0.01: [84.0, 1.0], epsilon-0.03: [84.1, 0.9], epsilon-0.08: [83.5, 1.4]}
    static: {epsilon-0.01: [75.4, 2.1], epsilon-0.03: [37.8, 2.5], epsilon-0.08: [13.5, 0.9]}
    random-model-10: {epsilon-0.01: [82.5, 1.7], epsilon-0.03: [70.6, 17.0], epsilon-0.08: [56.8, 4.1]}
    ensemble-10: {epsilon-0.01: [87.9, 0.9], epsilon-0.03: [84.4, 1.4], epsilon-0.08: [60.2, 2.3]}
    ensemble-adtrain: {epsilon-0.01: [79.1, 1.7], epsilon-0.03: [51.3, 2.1], epsilon-0.08: [17.6, 1.3]}
    ensemble-adtrain-random: {epsilon-0.01: [82.0, 1.8], epsilon-0.03: [75.8, 12.9], epsilon-0.08: [72.8, 2.0]}
    random-weight: {epsilon-0.01: [82.3, 1.1], epsilon-0.03: [76.9, 2.2], epsilon-0.08: [57.9, 3.2]}
    random-weight-10: {epsilon-0.01: [72.4, 3.5], epsilon-0.03: [69.5, 2.9], epsilon-0.08: [45.1, 2.7]}
    distortion: {epsilon-0.01: [0.545, 0.000], epsilon-0.03: [1.606, 0.001], epsilon-0.08: [4.111, 0.007]}
    ensemble-adtrain-distortion: {epsilon-0.01: [0.545, 0.000], epsilon-0.03: [1.608, 0.001], epsilon-0.08: [4.108, 0.004]}
  mnist:
    baseline: {epsilon-0.2: [99.2, 0.3], epsilon-0.3: [99.2, 0.3], epsilon-0.4: [99.2, 0.2]}
    static: {epsilon-0.2: [80.1, 2.7], epsilon-0.3: [36.3, 2.5], epsilon-0.4: [13.3, 0.9]}
    random-model-10: {epsilon-0.2: [96.2, 0.9], epsilon-0.3: [84.1, 2.0], epsilon-0.4: [55.4, 14.6]}
    ensemble-10: {epsilon-0.2: [98.1, 0.4], epsilon-0.3: [91.2, 0.9], epsilon-0.4: [63.5, 3.2]}
    ensemble-adtrain: {epsilon-0.2: [86.0, 1.6], epsilon-0.3: [47.9, 5.0], epsilon-0.4: [14.6, 2.3]}
    ensemble-adtrain-random: {epsilon-0.2: [97.1, 0.7], epsilon-0.3: [88.9, 4.3], epsilon-0.4: [57.3, 15.7]}
    random-weight: {epsilon-0.2: [96.0, 1.5], epsilon-0.3: [84.8, 4.2], epsilon-0.4: [56.8, 6.8]}
    random-weight-10: {epsilon-0.2: [95.6, 1.4], epsilon-0.3: [78.0, 12.2], epsilon-0.4: [52.6, 7.3]}
    distortion: {epsilon-0.2: [5.521, 0.001], epsilon-0.3: [8.220, 0.003], epsilon-0.4: [10.884, 0.004]}
    ensemble-adtrain-distortion: {epsilon-0.2: [5.523, 0.002], epsilon-0.3: [8.227, 0.002], epsilon-0.4: [10.892, 0.006]}
  gtsrb:
    baseline: {epsilon-0.03: [96.3, 0.6], epsilon-0.06: [96.0, 0.7], epsilon-0.09: [96.1, 0.7]}
    static: {epsilon-0.03: [73.7, 2.8], epsilon-0.06: [44.0, 2.5], epsilon-0.09: [22.4, 3.0]}
    random-model-10: {epsilon-0.03: [85.0, 4.4], epsilon-0.06: [66.9, 7.3], epsilon-0.09: [54.6, 3.2]}
    ensemble-10: {epsilon-0.03: [91.3, 1.2], epsilon-0.06: [73.9, 2.3], epsilon-0.09: [58.0, 2.6]}
    ensemble-adtrain: {epsilon-0.03: [80.8, 0.8], epsilon-0.06: [45.0, 2.1], epsilon-0.09: [24.2, 2.7]}
    ensemble-adtrain-random: {epsilon-0.03: [90.4, 4.7], epsilon-0.06: [83.2, 13.2], epsilon-0.09: [78.4, 2.3]}
    random-weight: {epsilon-0.03: [86.4, 1.0], epsilon-0.06: [68.9, 2.4], epsilon-0.09: [53.8, 3.6]}
    random-weight-10: {epsilon-0.03: [84.8, 2.7], epsilon-0.06: [69.1, 4.2], epsilon-0.09: [53.4, 1.5]}
    distortion: {epsilon-0.03: [1.625, 0.001], epsilon-0.06: [3.197, 0.004], epsilon-0.09: [4.720, 0.004]}
    ensemble-adtrain-distortion: {epsilon-0.03: [1.626, 0.000], epsilon-0.06: [3.191, 0.001], epsilon-0.09: [4.699, 0.002]}
