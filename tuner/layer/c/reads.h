/* Follows the calls that bring the device's data to the host, so that runs can be compared by that data. */
#pragma once

/* Digests the reads that did not block, if they have ended. Every wait leads here. */
void collect_reads(void);
