/* The MPS2 AN385. RAM is in the emulator's memory file, where the stack can be painted and read. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x21000000, LENGTH = 1M
}
