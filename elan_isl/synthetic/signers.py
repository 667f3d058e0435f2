"""The appearance and position of each synthetic signer."""

from dataclasses import dataclass

Color = tuple[int, int, int]

WIDTH_PX = 480
HEIGHT_PX = 360


@dataclass(frozen=True)
class Signer:
    """A synthetic signer. The colors are RGB."""

    name: str
    skin: Color
    hair: Color
    shirt: Color
    background: Color
    shoulder_width_px: float = 140
    neck_px: complex = 240 + 160j
    """The midpoint of the shoulders, as x + iy with y down."""
    left_handed: bool = False


SIGNERS = (
    Signer(
        name="Signer1",
        skin=(228, 178, 150),
        hair=(70, 45, 30),
        shirt=(40, 60, 110),
        background=(200, 208, 214),
    ),
    Signer(
        name="Signer2",
        skin=(168, 116, 86),
        hair=(25, 20, 20),
        shirt=(30, 70, 60),
        background=(214, 218, 200),
        shoulder_width_px=148,
        neck_px=230 + 166j,
    ),
    Signer(
        name="Signer3",
        skin=(240, 196, 172),
        hair=(140, 80, 40),
        shirt=(50, 50, 56),
        background=(110, 145, 185),
        shoulder_width_px=132,
        neck_px=254 + 156j,
    ),
    Signer(
        name="Signer4",
        skin=(204, 152, 114),
        hair=(40, 32, 30),
        shirt=(70, 40, 90),
        background=(170, 196, 180),
        shoulder_width_px=144,
        neck_px=246 + 164j,
    ),
)
