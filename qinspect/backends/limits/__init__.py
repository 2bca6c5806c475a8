"""What each runtime refuses, and what it leaves in float or on the CPU. A target's module defines `SUPPORT`."""
