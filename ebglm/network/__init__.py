"""Reviews whose studies compare several arms or doses: front ends on the normal model."""
