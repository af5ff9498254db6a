/* An extension module NAME, whose function `add` adds AMOUNT to the total on the device. */
#include <Python.h>

#pragma omp begin declare target
int add(int amount);
#pragma omp end declare target

#define JOINED(one, other) one##other
#define NAMED(one, other) JOINED(one, other)

static PyObject *NAMED(add_, NAME)(PyObject *module, PyObject *nothing) {
  int total;
#pragma omp target map(from : total)
  total = add(AMOUNT);
  return PyLong_FromLong(total);
}

static PyMethodDef functions[] = {{"add", NAMED(add_, NAME), METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, Py_STRINGIFY(NAME), 0, 0, functions};
PyMODINIT_FUNC NAMED(PyInit_, NAME)(void) { return PyModule_Create(&module); }
