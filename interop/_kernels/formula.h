/* A formula in float32, as instructions for the interpreter in interpreter.h. opcodes.h lists them. */

enum {
    MAX_FORMULA_ARRAYS = 16,
    /* In place of an array's number: the formula's own memory. It starts with a scalar for each of the numbers. */
    FORMULA_MEMORY = MAX_FORMULA_ARRAYS,
    FORMULA_SCALAR_BYTES = 64, /* a scalar there is one vector of copies */
    FORMULA_SLOT_BYTES = 1024, /* a slot holds one spilled value */
};

/* The properties that a row of functions.h can have. */
enum {
    COMMUTES = 1 << 0,              /* Swapping x and y changes no bit of the result. */
    GIVES_BOOL = 1 << 1,            /* Without this or the next, the result is of the narrowest float operand's type. */
    GIVES_INT32 = 1 << 2,
    TAKES_BOOLS = 1 << 3,           /* Its operands are bools. */
    TAKES_FLOAT32_NUMBERS = 1 << 4, /* A number counts as float32. Each backend needs code that rounds only once. */
    TAKES_FLOAT32_ARRAYS = 1 << 5,  /* The same holds for a float32 array too. */
    UNLISTED = 1 << 6,              /* A formula reaches it through an operator or another function, not by name. */
    HOST_ONLY = 1 << 7,             /* A GPU refuses it. */
};

/* Each function's columns become constants, such as ARITY_add and PROPERTIES_add. */
enum {
#define DECLARE(name, arity, properties) ARITY_##name = arity, PROPERTIES_##name = properties,
#define FUNCTION(name, arity, properties, expression) DECLARE(name, arity, properties)
#define HALF_FUNCTION FUNCTION
#include "functions.h"
};

/* The interpreter's instructions: OPCODE_add_scalar and so on. */
typedef enum {
#define MOVE(name) OPCODE_##name,
#define COMPUTE(name, reads, formula) OPCODE_##name,
#include "opcodes.h"
#undef MOVE
#undef COMPUTE
    OPCODE_COUNT
} Opcode;

/* An instruction's operand in memory. Its element i is at arrays[array] + offset + i * itemsize. */
typedef struct {
    uint32_t offset;  /* in bytes */
    uint8_t array;    /* an index into FormulaRun.arrays */
    uint8_t itemsize; /* 0 for a slot or a scalar, whose place is the same for every group of elements */
    bool is_scalar;   /* whether it is one value, which serves every element */
} FormulaOperand;

/* One instruction. Its first operand and its result are the running value, x. */
typedef struct {
    int opcode;
    FormulaOperand y, z; /* the second and third operands, where the opcode has them */
} Instruction;

/* A whole formula. Each list of instructions ends with OPCODE_end. */
typedef struct {
    const Instruction *once;               /* These make the scalars that do not change along a run. */
    const Instruction *for_each;           /* These make the results. */
    int number_count;                      /* how many run-time numbers it reads */
    int result_count;                      /* the results are the first arrays */
    int array_count;                       /* of results and inputs together */
    uint8_t itemsizes[MAX_FORMULA_ARRAYS]; /* 0 for a uniform input. Of a float32 one, only one element is read. */
} Formula;

/* The memory for one call of a Formula. A result may be exactly an input of the same item size. */
typedef struct {
    size_t count;                         /* of elements in each array */
    char *arrays[MAX_FORMULA_ARRAYS + 1]; /* dense, at any alignment; the last is FORMULA_MEMORY */
    const float *numbers;                 /* the run-time numbers */
    size_t more_rows;                     /* how many more such runs run_formula() makes after the first */
    ptrdiff_t pitches[MAX_FORMULA_ARRAYS]; /* the distances between those, in each array */
} FormulaRun;
