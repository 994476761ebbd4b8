"""Segmentation of a video: lists of dicts, an optional import, and results that OpenCV reads."""

import cv2
from segment.engine import Engine


def main():
    engine = Engine(b"")
    engine.warm_up()
    video = cv2.VideoCapture(0)
    while True:
        ok, frame = video.read()
        if not ok:
            break
        if engine.confidence(frame) < 0:
            continue
        mask = engine(frame)["boxes"][0]
        cv2.imwrite("mask.png", cv2.resize(mask, (640, 480)))


if __name__ == "__main__":
    main()
