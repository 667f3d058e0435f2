"""A rendered signer that the real keypoint networks can track, for the demo and the tests.

Its signs are invented. They belong to no sign language, and accuracy on them says nothing about real signing.
"""

from elan_isl.synthetic.corpus import write_corpus, write_eaf, write_video
from elan_isl.synthetic.rendering import compute_hand_points, draw_frame
from elan_isl.synthetic.signers import SIGNERS, Signer
from elan_isl.synthetic.signs import GLOSSES, Variation

__all__ = [
    "GLOSSES",
    "SIGNERS",
    "Signer",
    "Variation",
    "compute_hand_points",
    "draw_frame",
    "write_corpus",
    "write_eaf",
    "write_video",
]
