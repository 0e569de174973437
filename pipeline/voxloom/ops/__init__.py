"""Operations whose best implementation depends on the device, each behind one function."""
