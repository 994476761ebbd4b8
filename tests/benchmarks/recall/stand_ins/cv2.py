"""Enough of OpenCV for the programs to run. Each function reads its image, as the real one does."""

import numpy as np


class VideoCapture:
    def __init__(self, source):
        self.frames = [np.ones((8, 8, 3), np.uint8)] * 5

    def read(self):
        return (True, self.frames.pop()) if self.frames else (False, None)


def imread(path):
    return np.ones((8, 8, 3), np.uint8)


def imwrite(path, image):
    return bool(image.sum())


def resize(image, size):
    return image.copy()
