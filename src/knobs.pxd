cdef extern from *:
    """
    static double KNOB[40];
    static double STAT[10];
    """
    double KNOB[40]
    double STAT[10]
