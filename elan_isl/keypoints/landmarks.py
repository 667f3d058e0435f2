"""The indices of MediaPipe's hand and body landmarks.

Groups of indices are lists, because NumPy treats a tuple as one index for each axis.
"""

# The hand has the wrist, then four joints for each digit from base to tip. MCP is the joint at a finger's base.
HAND_LANDMARK_COUNT = 21
WRIST = 0
THUMB_TIP = 4
INDEX_MCP = 5
INDEX_TIP = 8
MIDDLE_MCP = 9
MIDDLE_TIP = 12
RING_MCP = 13
PINKY_MCP = 17
PINKY_TIP = 20
KNUCKLES = [INDEX_MCP, MIDDLE_MCP, RING_MCP, PINKY_MCP]
PALM_LANDMARKS = [WRIST, *KNUCKLES]
FINGERTIPS = [THUMB_TIP, INDEX_TIP, 12, 16, 20]
PROXIMAL_HAND_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
"""All landmarks but the thumb's tip and the two outer ones of each finger."""

# A pair of body landmarks has the signer's left first, so a hand index selects from it.
BODY_NOSE = 0
BODY_SHOULDERS = [11, 12]
BODY_ELBOWS = [13, 14]
BODY_WRISTS = [15, 16]
BODY_PINKY_KNUCKLES = [17, 18]
BODY_INDEX_KNUCKLES = [19, 20]
# Two auxiliary landmarks define the body's crop in the next frame.
BODY_BOX_CENTER = 33
BODY_BOX_TOP = 34
