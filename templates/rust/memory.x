/* The MPS2 AN385. The window is in neither range, so the linker leaves it alone. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x20000000, LENGTH = 4M
}
