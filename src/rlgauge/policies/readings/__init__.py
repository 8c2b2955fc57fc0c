"""Works out how a bare function, object or network is to be called, or says why it cannot."""
