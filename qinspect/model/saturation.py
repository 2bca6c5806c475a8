"""What x86 CPUs without VNNI do to a model, whose u8 x s8 kernels hold each pair of products to 16 bits."""

from msgspec import Struct


class Saturation(Struct, frozen=True, kw_only=True):
    samples: int
