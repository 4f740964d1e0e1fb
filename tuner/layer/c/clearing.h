/* While reads are digested, new memory starts as zeros. Its contents are undefined, so no program may mind,
   and what nothing wrote is then the same in every run. */
#pragma once

#include "driver.h"

void clear_new_memory(cl_mem memory);
void clear_new_svm(cl_context context, void *data, size_t size);
