#define NAME ones
#define AMOUNT 1
#include "module.h"
