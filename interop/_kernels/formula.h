/* A formula in float32, as instructions for the interpreter in interpreter.h. opcodes.h lists them. */

enum {
    MAX_FORMULA_ARRAYS = 16,
    /* In place of an array's number: the formula's own memory. It starts with a scalar for each of the numbers. */
    FORMULA_MEMORY = MAX_FORMULA_ARRAYS,
    FORMULA_SCALAR_BYTES = 64, /* a scalar is one vector of copies */
    FORMULA_SLOT_BYTES = 1024, /* a slot holds one spilled value */
};

typedef enum {
#define MOVE(name) OPCODE_##name,
#define COMPUTE(name, reads, formula) OPCODE_##name,
#include "opcodes.h"
#undef MOVE
#undef COMPUTE
    OPCODE_COUNT
} Opcode;

/* Its element i is at arrays[array] + offset + i * itemsize. */
typedef struct {
    uint32_t offset;
    uint8_t array;
    uint8_t itemsize; /* 0 for a slot or a scalar, whose place is the same for every group of elements */
    bool is_scalar;
} FormulaOperand;

typedef struct {
    int opcode;
    FormulaOperand y, z;
} Instruction;

typedef struct {
    const Instruction *once;     /* these make the scalars that do not change along a run */
    const Instruction *for_each; /* and these make the results */
    int number_count;
    int result_count, array_count;         /* the results are the first arrays */
    uint8_t itemsizes[MAX_FORMULA_ARRAYS]; /* 0 for a uniform input, which only `once` reads */
} Formula;

/* `count` dense elements of each array, at any alignment. A result may be exactly an input of the same item size. */
typedef struct {
    size_t count;
    char *arrays[MAX_FORMULA_ARRAYS + 1];
    const float *numbers;
} FormulaRun;
