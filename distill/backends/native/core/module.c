/* The core as Python sees it. ../_core.pyi describes the arguments. */

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include "program.h"

#define LARGEST_ENTRY INT32_MAX /* Of a table, so that no sum or product of two can overflow. */
#define MOST_OUTPUTS 16
#define LONG_CALL 200000 /* Numbers read. A shorter call ends sooner than the lock changes hands. */

enum { ARRAY, OFFSET, TYPE, ROWS, WIDTH, VALUE_FIELDS };
enum { OPERATION, OUT, A, B, C, START, REVERSED, TOGETHER, INSTRUCTION_FIELDS };
enum { VALUE, AXES, LAST_AXIS, OUTPUT_FIELDS };

typedef struct {
    PyObject_HEAD
    Program program;
    PyObject *arrays; /* It reads their memory. */
    Value outputs[MOST_OUTPUTS];
    int axes[MOST_OUTPUTS];
    npy_intp last_axis[MOST_OUTPUTS];
    double work; /* The numbers that one point reads. */
} Runnable;

typedef struct {
    const int64_t *entries;
    size_t rows;
} Table;

static bool refuse(const char *fault) {
    PyErr_Format(PyExc_ValueError, "not a valid program: %s", fault);
    return false;
}

static bool is_matrix(PyObject *object, int type, npy_intp columns) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_TYPE(array) == type && PyArray_ISCARRAY_RO(array) &&
           PyArray_NDIM(array) == 2 && PyArray_DIM(array, 1) == columns;
}

static bool read_table(PyObject *object, npy_intp fields, Table *table) {
    if (!is_matrix(object, NPY_INT64, fields)) return refuse("a table has the wrong type or shape");
    PyArrayObject *array = (PyArrayObject *)object;
    *table = (Table){PyArray_DATA(array), PyArray_DIM(array, 0)};
    for (npy_intp i = 0; i < PyArray_SIZE(array); i++)
        if (table->entries[i] < 0 || table->entries[i] > LARGEST_ENTRY)
            return refuse("a table's entry is out of range");
    return true;
}

/* Values and arrays count from 1, and 0 is none. */
static bool read_value(Table values, size_t number, PyObject *arrays, Value *value) {
    static const int numpy_types[] = {NPY_FLOAT64, NPY_FLOAT32, NPY_INT32};
    *value = (Value){0};
    if (number == 0) return true;
    if (number > values.rows) return refuse("there is no such value");

    const int64_t *fields = values.entries + (number - 1) * VALUE_FIELDS;
    if (fields[TYPE] >= TYPE_COUNT || !fields[ROWS] || !fields[WIDTH] || fields[OFFSET] % ROW_BYTES)
        return refuse("a value has no type, is empty, or is not aligned");
    size_t size = fields[TYPE] == FLOAT64 ? 8 : 4;
    size_t row_bytes = (fields[WIDTH] * size + ROW_BYTES - 1) / ROW_BYTES * ROW_BYTES;
    *value = (Value){NULL, fields[OFFSET], fields[ROWS], fields[WIDTH], row_bytes, fields[TYPE]};
    if (fields[ARRAY] == 0) return true;

    if (fields[ARRAY] > PyTuple_GET_SIZE(arrays)) return refuse("there is no such array");
    PyObject *array = PyTuple_GET_ITEM(arrays, fields[ARRAY] - 1);
    if (!is_matrix(array, numpy_types[value->type], row_bytes / size) ||
        PyArray_DIM((PyArrayObject *)array, 0) != fields[ROWS])
        return refuse("an array has the wrong type or shape");
    value->constant = PyArray_DATA((PyArrayObject *)array);
    return true;
}

static bool read_instructions(Runnable *self, Table instructions, Table values) {
    self->program.instructions = PyMem_Calloc(instructions.rows, sizeof(Instruction));
    if (!self->program.instructions) return PyErr_NoMemory();
    self->program.length = instructions.rows;
    for (size_t i = 0; i < instructions.rows; i++) {
        const int64_t *fields = instructions.entries + i * INSTRUCTION_FIELDS;
        Instruction *one = &self->program.instructions[i];
        if (fields[OPERATION] >= OPERATION_COUNT) return refuse("there is no such operation");
        one->operation = fields[OPERATION];
        one->start = fields[START];
        one->reversed = fields[REVERSED];
        one->together = fields[TOGETHER];
        Value *operands[] = {&one->out, &one->a, &one->b, &one->c};
        for (int j = OUT; j <= C; j++)
            if (!read_value(values, fields[j], self->arrays, operands[j - OUT])) return false;
        self->work += one->out.width + (double)one->b.rows * one->b.width;
    }
    return true;
}

static bool read_outputs(Runnable *self, Table outputs, Table values) {
    if (outputs.rows > MOST_OUTPUTS) return refuse("it has too many outputs");
    self->program.outputs = self->outputs;
    self->program.output_count = outputs.rows;
    for (size_t i = 0; i < outputs.rows; i++) {
        const int64_t *fields = outputs.entries + i * OUTPUT_FIELDS;
        if (!read_value(values, fields[VALUE], self->arrays, &self->outputs[i])) return false;
        int64_t width = self->outputs[i].width, last = fields[LAST_AXIS];
        bool fits = fields[AXES] == 0   ? width == 1
                    : fields[AXES] == 1 ? width == last
                                        : fields[AXES] == 2 && last && width % last == 0;
        if (!fits) return refuse("an output's shape does not fit its value");
        self->axes[i] = fields[AXES];
        self->last_axis[i] = last;
    }
    return true;
}

static bool read_program(Runnable *self, PyObject *arguments) {
    PyObject *tables[3], *arrays;
    Py_ssize_t scratch_bytes;
    int portable;
    if (!PyArg_ParseTuple(arguments, "OOOO!np", &tables[0], &tables[1], &tables[2], &PyTuple_Type,
                          &arrays, &scratch_bytes, &portable))
        return false;
    self->arrays = Py_NewRef(arrays);
    if (scratch_bytes < 0 || scratch_bytes > LARGEST_ENTRY)
        return refuse("its scratch memory is out of range");
    self->program.scratch_bytes = scratch_bytes;

    Table values, instructions, outputs;
    bool is_read = read_table(tables[0], VALUE_FIELDS, &values) &&
                   read_table(tables[1], INSTRUCTION_FIELDS, &instructions) &&
                   read_table(tables[2], OUTPUT_FIELDS, &outputs) &&
                   read_value(values, 1, arrays, &self->program.input) &&
                   read_instructions(self, instructions, values) &&
                   read_outputs(self, outputs, values);
    if (!is_read) return false;
    const char *fault = fault_in(&self->program);
    if (fault) return refuse(fault);
    choose_kernels(&self->program, portable);
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *self = type->tp_alloc(type, 0);
    if (self && !read_program((Runnable *)self, arguments)) Py_CLEAR(self);
    return self;
}

static void destroy(PyObject *object) {
    Runnable *self = (Runnable *)object;
    PyMem_Free(self->program.instructions);
    Py_XDECREF(self->arrays);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *new_output(const Runnable *self, size_t i, npy_intp count) {
    npy_intp width = self->outputs[i].width, last = self->last_axis[i];
    npy_intp shape[] = {count, self->axes[i] == 2 ? width / last : width, last};
    return PyArray_SimpleNew(1 + self->axes[i], shape, self->axes[i] ? NPY_FLOAT64 : NPY_BOOL);
}

static PyObject *answers_at(const Runnable *self, PyArrayObject *x) {
    const Program *program = &self->program;
    npy_intp count = PyArray_DIM(x, 0);
    Destination destinations[MOST_OUTPUTS];
    PyObject *answers = PyList_New(program->output_count);
    for (size_t i = 0; answers && i < program->output_count; i++) {
        PyObject *output = new_output(self, i, count);
        PyList_SET_ITEM(answers, i, output);
        if (output)
            destinations[i] = (Destination){PyArray_DATA((PyArrayObject *)output), !self->axes[i]};
        else
            Py_CLEAR(answers);
    }
    if (!answers) return NULL;

    PyThreadState *released = count * self->work >= LONG_CALL ? PyEval_SaveThread() : NULL;
    bool done = run(program, PyArray_DATA(x), count, destinations);
    if (released) PyEval_RestoreThread(released);
    if (done) return answers;
    Py_DECREF(answers);
    return PyErr_NoMemory();
}

static PyObject *run_at(PyObject *object, PyObject *points) {
    const Runnable *self = (Runnable *)object;
    npy_intp inputs = self->program.input.width;
    PyObject *x = is_matrix(points, NPY_FLOAT64, inputs)
                      ? Py_NewRef(points)
                      : PyArray_FROM_OTF(points, NPY_FLOAT64, NPY_ARRAY_IN_ARRAY);
    if (!x) return NULL;
    PyObject *answers = is_matrix(x, NPY_FLOAT64, inputs)
                            ? answers_at(self, (PyArrayObject *)x)
                            : PyErr_Format(PyExc_ValueError, "expected N x %zd points", inputs);
    Py_DECREF(x);
    return answers;
}

static PyTypeObject runnable_type = {
    PyVarObject_HEAD_INIT(NULL, 0) /* The macro ends with its own comma. */
        .tp_name = "distill.backends.native._core.Runnable",
    .tp_basicsize = sizeof(Runnable),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = (PyMethodDef[]){{"run", run_at, METH_O, NULL}, {0}},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1};

#define AS_WORD(name) #name " "

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    bool failed = !module || PyModule_AddType(module, &runnable_type) ||
                  PyModule_AddStringConstant(module, "OPERATIONS", OPERATIONS(AS_WORD)) ||
                  PyModule_AddIntMacro(module, ROW_BYTES) ||
                  PyModule_AddIntMacro(module, MOST_TOGETHER) ||
                  PyModule_AddIntMacro(module, STRIP_GROUPS) ||
                  PyModule_AddIntConstant(module, "HAS_AVX2", has_avx2()) ||
                  PyModule_AddIntConstant(module, "HAS_AVX512", has_avx512());
    if (failed) Py_CLEAR(module);
    return module;
}
