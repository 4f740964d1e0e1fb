"""An ordinary OpenCV pipeline on UMat, which prints a digest of its results."""

import hashlib
import sys

import cv2
import numpy as np

image = cv2.UMat(np.random.default_rng(0).integers(0, 256, (192, 256, 3), dtype=np.uint8))
if "after-other-work" in sys.argv:
    cv2.transpose(image)
digest = hashlib.sha256()
for angle in (80, 30):
    turned = cv2.warpAffine(image, cv2.getRotationMatrix2D((128, 96), angle, 1), (256, 192))
    grey = cv2.cvtColor(turned, cv2.COLOR_BGR2GRAY)
    # OpenCV launches both of these under the name KF, at one global size.
    digest.update(cv2.add(grey, grey).get())
    digest.update(cv2.absdiff(grey, cv2.flip(grey, 0)).get())
print(cv2.ocl.Device.getDefault().name(), digest.hexdigest())
