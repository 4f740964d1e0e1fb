/* Logs digests of the data that a program reads back from the device, so that runs can be compared by that data.
   tuner/layer/logs.py reads the log. */
#pragma once

/* Records the launches and reads that have ended. No driver is safe to call at exit, so every wait leads here. */
void after_waiting(void);
