/* The MPS2 AN385. The window is in neither range, so the linker leaves it alone. */
MEMORY
{
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM : ORIGIN = 0x20000000, LENGTH = 4M
}

ENTRY(reset)

SECTIONS
{
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(8); } > FLASH
  .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
  .bss (NOLOAD) : { *(.bss*) . = ALIGN(4); bss_end = .; } > RAM AT > RAM
  /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}

data_image = LOADADDR(.data);
stack_top = ORIGIN(RAM) + LENGTH(RAM);
