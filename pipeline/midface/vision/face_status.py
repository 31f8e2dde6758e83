"""Define the values of the `status` column that detection and alignment produce."""

OK = "ok"
NO_FACE = "no_face"
BAD_LANDMARKS = "bad_landmarks"
