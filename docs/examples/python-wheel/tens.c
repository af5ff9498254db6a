#define NAME tens
#define AMOUNT 10
#include "module.h"
