"""Problems and results in the forms that other tools take. Each tool is imported only when it is used."""
