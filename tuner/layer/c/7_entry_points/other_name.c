/* All of libOpenCL.so, which only depends on the stand-in. A link would not survive every way of copying a
   folder to a board, and a copy would be a second stand-in. */
#include "../1_base/driver.h"

EXPORT extern const char lwstune_stand_in[];
EXPORT const char *const lwstune_other_name = lwstune_stand_in;
