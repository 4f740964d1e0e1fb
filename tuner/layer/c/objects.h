/* Follows memory objects and samplers during a capture: clSetKernelArg gives only bytes, which are a
   handle if one of these is alive under them. */
#pragma once

enum object_kind { NO_OBJECT, MEMORY_OBJECT, SAMPLER_OBJECT };

enum object_kind object_kind(const void *handle);
