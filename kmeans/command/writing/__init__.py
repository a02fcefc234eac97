"""Results as files: the labels block by block, in a folder that changes all at once.

Workers label and encode their blocks, and the client alone touches the folder. So the workers need
no access to it, and a task that runs twice writes nothing twice.
"""
