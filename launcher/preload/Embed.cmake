# Run at build time: writes the bytes of INPUT to OUTPUT, as the elements of a C++ array.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
file(WRITE ${OUTPUT} "${bytes}\n")
